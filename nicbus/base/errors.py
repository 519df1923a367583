"""The error that ends a service or a command."""


class Fatal(Exception):
    """It can't run. The message is all that the operator needs: no traceback is shown."""
