import io

from rich.console import Console

from nmtkit.train.reporting import LiveDisplay, PlainDisplay, Status


def entry(update, **more):
    figures = {"epoch": update / 100, "loss": 100 / update, "lr": 1e-3, "tokens_per_second": 2e4}
    return {"update": update, "seconds": update / 10} | figures | more


def test_a_log_gets_a_line_now_and_then_and_each_validation(capsys):
    display = PlainDisplay()
    for update in range(50, 500, 50):
        display.show_newest([entry(update)])
    display.show_newest([entry(460, loss=None, valid_loss=2.0, valid_bleu=31.26)])
    lines = capsys.readouterr().err.splitlines()
    assert [line.split(" | ")[1] for line in lines] == [f"update {n}" for n in (50, 250, 450, 460)]
    assert lines[-1].endswith("valid BLEU 31.3")


def test_the_live_display_fits_a_terminal_and_goes_on_from_earlier_entries():
    console = Console(file=io.StringIO(), width=80, color_system=None)
    display = LiveDisplay(console)
    earlier = [entry(update) for update in range(10, 999)]
    scores = {"valid_loss": 2.0, "valid_bleu": 31.26, "valid1_loss": 3.0, "valid1_bleu": 17.0}
    display.show_newest([*earlier, entry(1000, loss=None, **scores)])
    display.status = Status("validating", 1_000_000, 100.0, 36_000, 0.5, 36_000)
    console.print(display)
    shown = console.file.getvalue()
    assert "31.3" in shown and "update 1,000,000  epoch 100.0  10:00:00, 10:00:00 left" in shown
    assert ["valid1", "3.000", "17.0"] in map(str.split, shown.splitlines())
    assert "█" in shown and "▁" in shown
