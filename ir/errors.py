"""The errors that satura raises."""


class Error(Exception):
    """The base of every error that satura raises on purpose."""


class ModelError(Error):
    """The model cannot be read, or is not valid ONNX."""


class OptionError(Error):
    """An option has a value that cannot be used."""


class RuleError(Error):
    """A rule file is not valid, or a rule misbehaved."""


class UnsupportedError(Error):
    """The model is valid, but a part of it has no native code."""


class LimitError(Error):
    """The job is larger than a stated limit allows."""


class VerificationError(Error):
    """No result could be had that gives the original model's answers."""


class InputError(Error):
    """A session was given inputs that the model does not accept."""


class LoadError(Error):
    """A saved result is damaged, or cannot run on this machine."""


class InvalidIRError(Error):
    """A node or a loop nest breaks the rules of its IR."""


def damaged(path: object, reason: str) -> LoadError:
    return LoadError(f"{path} is damaged ({reason}): copy it again, or optimize the model again")
