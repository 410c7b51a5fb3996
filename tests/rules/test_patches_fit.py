import pytest

SIZES = {"patch_size": 16, "merge_size": 2}


@pytest.mark.parametrize(
    ("processor", "keys"),
    [
        (SIZES, set()),
        (SIZES | {"patch_size": 14}, {"patch_size"}),
        (SIZES | {"merge_size": 1}, {"merge_size"}),
        ({"patch_size": 28}, set()),
    ],
)
def test_a_processor_of_another_model(broken, tiny, processor, keys):
    tiny.set("config.json", vision_config={"patch_size": 16, "spatial_merge_size": 2})
    assert broken("patches-fit", tiny.set("preprocessor_config.json", **processor)) == keys
    # transformers 5 saves the settings here, and reads these first.
    assert not broken("patches-fit", tiny.set("processor_config.json", image_processor=SIZES))
