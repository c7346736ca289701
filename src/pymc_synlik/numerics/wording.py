"""Numbers of any size, short enough for a sentence."""


def roughly(value: float) -> str:
    """One decimal for an everyday size, and two significant digits for a huge one."""
    return f"{float(value):z.1f}" if abs(value) < 1e4 else f"{float(value):.2g}"
