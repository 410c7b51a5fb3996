from msgspec.structs import replace

from tests.rules.inputs import table


def test_a_record_that_has_no_room(broken, tiny):
    assert not broken("fits", tiny, table())
    assert broken("fits", tiny, replace(table(), rows=[['"tide":"' + "high " * 3000 + '"']])) == {"a record"}
    assert broken("fits", tiny, table(context=5)) == {"the prompt"}
