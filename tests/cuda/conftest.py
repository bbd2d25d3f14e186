import os

import torch


def pytest_configure(config):
    """Triton chooses its interpreter when it is imported, which torch's compiler may do first."""
    if "not triton" not in config.option.markexpr and not torch.cuda.is_available():
        os.environ["TRITON_INTERPRET"] = "1"
