"""Check that the Ray of this Python starts a task that asks for a GPU, on a local cluster that claims to have one.

python .ci/check_ray.py MODEL IMAGES
"""

import logging
import os
import sys

import bdscreen


def main(model: str, images: str) -> None:
    """Screen with `device="gpu"`, which must get as far as the worker's finding that it has no CUDA."""
    # The first keeps Ray's own servers on loopback.
    os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")
    import ray

    failure = None
    with ray.init("local", num_gpus=1, include_dashboard=False, logging_level=logging.ERROR, log_to_driver=False):
        try:
            bdscreen.predict(model, images, engine="ray", device="gpu")
        except bdscreen.Error as error:
            failure = error
    assert "no CUDA support" in str(failure), failure


if __name__ == "__main__":
    main(*sys.argv[1:])
