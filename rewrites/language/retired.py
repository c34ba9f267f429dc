"""Names of released rules that others have replaced. Each selects the rules that do its job."""

RETIRED: dict[str, tuple[str, ...]] = dict.fromkeys(
    ("conv-wants-patches", "pointwise-patches", "gathered-patches", "conv-of-bytes"),
    ("quantized-conv",),
)
