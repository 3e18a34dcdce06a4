"""TRANSITIONAL"""

from .queries import embed_query as ask  # noqa: F401
