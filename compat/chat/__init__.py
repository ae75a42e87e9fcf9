"""Renders a chat template, which is a stranger's program, within bounds on time and size."""

from .renderer import Renderer

__all__ = ["Renderer"]
