import pytest

from evalbus_gateway.console.forms import Blamed, Form, as_text
from evalbus_gateway.console.run_form import form_of, spec_of
from evalbus_shared.domain.errors import InvalidInputError


def test_blank_fields_are_left_out_and_removed_rows_leave_no_gap():
    form = Form.posted([("a", ""), ("rows[0].x", "1"), ("rows[2].x", ""), ("rows[5].x", "3")])

    assert form.values == {"rows": [{"x": "1"}, {"x": "3"}]}


def test_a_ticked_box_wins_over_its_hidden_twin_and_boxes_of_one_name_make_a_list():
    form = Form.posted([("on", "false"), ("on", "true"), ("who[]", "a"), ("who[]", "b")])

    assert form.values == {"on": "true", "who": ["a", "b"]}


def test_adding_a_row_keeps_the_blank_ones_and_saves_nothing():
    form = Form.posted([("rows[0].x", ""), ("_add", "rows")])

    assert (form.values, form.added, form.is_ready) == ({"rows": [{"x": ""}, {}]}, "rows[1]", False)


@pytest.mark.parametrize(
    ("reading", "value"),
    [
        ("json", {"query": "", "n": [1]}),
        ("json", "name"),
        ("loose", "word"),
        ("loose", "7"),
        ("loose", 0.5),
        ("loose", False),
        ("loose", "False"),
        ("loose", "２５６"),
        ("loose", '{"a": '),
        ("values", ["２０１０", "语文、数学", "0 1"]),
        ("lines", ["a", "b c"]),
    ],
)
def test_a_value_reads_back_from_its_text(reading, value):
    assert Form.posted([(f"v:{reading}", as_text(value, reading))]).values == {"v": value}


def test_broken_json_is_an_error_of_its_field_and_is_shown_again():
    form = Form.posted([("body:json", '{"a": ')])

    assert (form.error.field, form.text("body:json")) == ("body", '{"a": ')


@pytest.mark.parametrize("field", ["tasks[1].judge", "tasks[1].judge.model.url"])
def test_an_error_goes_to_the_first_control_at_or_near_its_place(field):
    form = Form(error=InvalidInputError("no", field))
    names = ["tasks[0].judge.model", "tasks[1].judge.model:json", "tasks[1].judge.mode"]

    assert [form.problem(name) for name in names] == ["", "no", ""]


@pytest.mark.parametrize(
    ("field", "control", "blamed"),
    [
        ("limits.rpm", "limits.rpm", ("Its label", "")),
        ("limits", "limits.rpm", ("", "")),
        ("body.messages[0]", "body:json", ("Its label", "messages[0]")),
        ("params.top.k", "params[1].value:loose", ("Its label", "")),
    ],
)
def test_an_error_is_named_by_the_label_of_its_own_control(field, control, blamed):
    rows = [{"key": "seed", "value": 1}, {"key": "top.k", "value": "{{ k }}"}]
    form = Form({"params": rows}, error=InvalidInputError("no", field))

    names = ["params[0].value:loose", control, control]

    assert [form.problem(name, "Its label") for name in names] == ["", "no", "no"]
    assert form.blamed == Blamed(control, *blamed)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("２５６", 256), ("0。7", 0.7), (".5", 0.5), ("False", False), ("007", "007"), ("。", "。")],
)
def test_a_parameter_is_read_as_it_was_meant(typed, meant):
    form = Form.posted([("params[0].key", "p "), ("params[0].value:loose", typed)])

    assert repr(form.for_a_spec("params")) == repr({"p": meant})


@pytest.mark.parametrize("typed", ['{"type": "json_object",}', "［“a”，“b”］"])
def test_a_parameter_of_broken_json_is_not_sent_as_text(typed):
    form = Form.posted([("params[0].value:loose", typed)])

    assert (form.error.field, form.text("params[0].value:loose")) == ("params[0].value", typed)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        *((each, [0, 0.7]) for each in ["0、0.7", "0；0.7", "0 0.7", "０，０。７", "[0, 0.7]"]),
        ("“a，b”，“c”", ["a，b", "c"]),
        ("True, False", [True, False]),
        ("so on; and on", ["so on; and on"]),
        ('"0 1", "“a”", "True"', ["0 1", "“a”", "True"]),
        ("[[1, 2]]", [[1, 2]]),
        ("[1], [2]", [[1], [2]]),
    ],
)
def test_a_sweep_has_the_values_that_were_meant_and_keeps_them_when_run_again(typed, meant):
    row = {"registered": "a", "vary[0].key": "params.p", "vary[0].value:lines": typed}
    pairs = [(f"models[0].{name}", text) for name, text in row.items()]

    spec = spec_of(Form.posted([*pairs, ("benchmark", "b")]))

    assert spec.models[0].vary == spec_of(form_of(spec)).models[0].vary == {"params.p": meant}
