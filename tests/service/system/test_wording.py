from antiphon.system.wording import first_line, list_some


def test_an_error_is_cut_to_its_first_line_or_named_by_its_class():
    assert first_line(OSError("\nno route\nTraceback")) == "no route"
    assert first_line(TimeoutError()) == "TimeoutError"


def test_a_list_says_how_many_it_leaves_out():
    assert [list_some("abc", most) for most in (3, 2)] == ["a, b, c", "a, b and 1 more"]
