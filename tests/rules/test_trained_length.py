from dataclasses import replace

from parity.compare.inspected import Use
from parity.inputs.trained import trained_row
from parity.rules import RULES


def test_each_packed_document_fits_the_context(inspected, tiny_model):
    model, ids = replace(inspected(tiny_model), use=Use(context=4)), [0, 300, 301, 1]
    assert not RULES["trained-length"].violations(model, trained_row({"input_ids": ids * 2}))
    (violation,) = RULES["trained-length"].violations(model, trained_row({"input_ids": [0, 300, *ids[1:]]}))
    assert violation.values == {"tokens": 5, "room": 4}
