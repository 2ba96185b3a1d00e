"""The methods by name. Registering one here gives it `--method`, a settings section and the shared tests."""

from bdkeras.methods.base import Method
from bdkeras.methods.bdmatch import BDMatch
from bdkeras.methods.fixmatch import FixMatch
from bdkeras.methods.supervised import Supervised

METHODS: dict[str, type[Method]] = {"bdmatch": BDMatch, "fixmatch": FixMatch, "supervised": Supervised}
