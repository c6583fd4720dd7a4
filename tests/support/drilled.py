"""What the workers of a drill run."""

from support.laned import touch, turn
from support.ledger import Counter, Ledger, book

__all__ = ["Counter", "Ledger", "book", "touch", "turn"]
