"""Child processes that may crash, hang or grow without harm to their parent.

    parent              `parent`: gives the orders, and learns why the child died
      supervisor        `supervisor`: one for each child; watches it, ends it and clears up
        child           `limits`

The lifeline is a connection between parent and supervisor. When it closes, the child and all that
it started are ended, so none outlives its parent. The caller chooses how a supervisor starts: the
service forks it from a warm process, and the library starts an `interpreter`.
"""
