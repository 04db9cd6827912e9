"""All that belongs to one array library. None is imported before one of its arrays is seen."""

from scanforge._adapters import register

register("torch", lambda torch: torch.Tensor, f"{__name__}.torch.adapter")
register("jax", lambda jax: (jax.Array, jax.core.Tracer), f"{__name__}.jax.adapter")
register("cupy", lambda cupy: cupy.ndarray, f"{__name__}.cupy")
register("paddle", lambda paddle: (paddle.Tensor, paddle.pir.Value), f"{__name__}.paddle.adapter")
