"""Train any model through a psd cluster, and share variables with its other clients.

Client works on NumPy arrays, and psd_client.torch.Worker on a PyTorch module. See psd_client(3).
"""

from ._arrays import Gradients, Variables
from ._client import Client, Preview, Progress, Slot, Work
from ._errors import (ClosedError, DeadlineError, Error, EvaluatorExit, FailedError, InvalidError,
                      RefusedError, exit_on_error)
from ._model_file import ModelFile, read_model
from ._tables import Rows, Table

__all__ = ["Client", "ClosedError", "DeadlineError", "Error", "EvaluatorExit", "FailedError",
           "Gradients", "InvalidError", "ModelFile", "Preview", "Progress", "RefusedError",
           "Rows", "Slot", "Table", "Variables", "Work", "exit_on_error", "read_model"]
