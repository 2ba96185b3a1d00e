"""The default estimator: arrays in, a fitted model out. Start at `fitting.fit_screener`."""
