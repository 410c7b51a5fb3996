"""Each line of your data can be read, and the reference can tokenize it.

Why it matters: Any other line is not compared, so a pass says nothing about it. If over 5% of a file is not
compared, the run is `incomplete`.

Example: A line of a JSONL file is cut short. Or a chat has two user messages in a row, which the template
refuses.

Fix: Correct those lines, or remove them.
"""

from parity.causes import Cause
from parity.rules.rule import Rule
from parity.severity import Seen

RULE = Rule(
    "rows-usable",
    Cause.INPUT_HANDLING,
    "input",
    "Correct those lines, or remove them.",
    seen=Seen.UNCHECKED_ROWS,
)
