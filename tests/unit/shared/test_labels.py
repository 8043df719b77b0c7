"""How models are labelled where there is little room."""

from evalbus_shared.views.labels import labels_of, letters_in


def test_a_sweeps_models_keep_what_tells_them_apart():
    names = [f"qwen3-235b-instruct (seed={s}, temperature={t})" for s in (1, 2) for t in (0, 0.7)]

    assert list(labels_of(names).values()) == [
        "…seed=1, temperature=0)",
        "…seed=1, temperature=0.7)",
        "…seed=2, temperature=0)",
        "…seed=2, temperature=0.7)",
    ]


def test_short_names_stay_and_no_two_labels_look_alike():
    assert labels_of(["tuned-8b", "tuned-9b"]) == {"tuned-8b": "tuned-8b", "tuned-9b": "tuned-9b"}
    names = ["short", *(f"{'长' * 20}{n}{'名' * 20}" for n in (1, 2))]

    labels = list(labels_of(names, 20).values())

    assert labels[0] == "short" and len(set(labels)) == 3
    assert max(map(letters_in, labels)) <= 24
