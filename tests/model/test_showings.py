from mamba_vmr.model.encoders.showings import screen_lines

CORNER, MIDDLE = (0.8, 0.0, 0.95, 0.04), (0.2, 0.3, 0.7, 0.35)


def test_a_logo_that_is_hidden_and_misread_is_one_line():
    logos = {20: [], 30: [("SPORI24", 0.8, CORNER)], 45: []}
    readings = [(time_s, logos.get(time_s, [("SPORT 24", 0.99, CORNER)])) for time_s in range(0, 100, 5)]
    readings[2][1].append(("Ann Lee", 0.99, MIDDLE))
    assert screen_lines(readings, 100) == [("SPORT 24", 0, 100), ("Ann Lee", 10, 15)]


def test_typing_gives_the_finished_line():
    typed = ["git", "git pusl", "git push origin"]
    readings = [(time_s, [(text, 0.99, MIDDLE)]) for time_s, text in enumerate(typed)]
    assert screen_lines(readings, 9) == [("git push origin", 2, 9)]


def test_a_misreading_is_mended_but_another_number_is_another_line():
    read = [("Chapter 1: Rlvers", 0.8), ("Chapter 1: Rivers", 0.96), ("Chapter 2: Rivers", 0.9)]
    readings = [(3 * number, [(*row, MIDDLE)]) for number, row in enumerate(read)]
    assert screen_lines(readings, 9) == [("Chapter 1: Rivers", 0, 6), ("Chapter 2: Rivers", 6, 9)]
