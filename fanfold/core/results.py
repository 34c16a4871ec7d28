"""What a workflow or graph called from Python returns."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from fanfold.core.usage import Usage


@dataclass(slots=True)
class WorkflowResult:
    output: str = ""
    data: Any = None
    """The parsed structure, or a graph's results."""
    context: Any = None
    """JSON-serialisable state to continue from."""
    finish_reason: str = "stop"
    pending_tool_calls: list[dict[str, Any]] = field(default_factory=list)
    thinking_content: str = ""
    consumed_usage: Usage | None = None
    """Every billed attempt, including those before the `context` that was passed in. None if none had usage."""
    response_usage: Usage | None = None
    """The last reply alone."""
    usage_by_model: dict[str, Usage] = field(default_factory=dict)
    unknown_attempts: int = 0
    cost: float | None = None
    """US dollars, or None if a model is unpriced."""
    metadata: dict[str, Any] = field(default_factory=dict)
    log_entries: list[dict[str, Any]] = field(default_factory=list)
    errors: list[dict[str, Any]] = field(default_factory=list)
