from ortstress.model.sites import (
    ORT_MODULE,
    STEP_ENTRY,
    describe_site,
    is_in_other_library,
    is_native,
    module_of,
    native_site,
    offset_of,
    python_site,
)


def test_a_native_site_keeps_its_module_and_offset():
    site = native_site(2, 0x1234)
    assert (module_of(site), offset_of(site)) == (2, 0x1234)
    assert describe_site(site, ["ort.so", "mine.so.1"]) == "mine+0x1234"


def test_ort_other_libraries_python_and_a_steps_entry_are_told_apart():
    sites = [native_site(ORT_MODULE, 1), native_site(2, 1), python_site("a line"), STEP_ENTRY]
    assert [is_native(site) for site in sites] == [True, True, False, False]
    assert [is_in_other_library(site) for site in sites] == [False, True, False, False]
