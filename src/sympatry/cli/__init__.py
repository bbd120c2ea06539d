"""The command line. Commands import what they need when they run, so that --help is quick."""

import atexit
import gc
import os
import sys
from collections.abc import Sequence

from cyclopts import App, CycloptsError, Parameter

from sympatry import __version__
from sympatry.cli.check import check
from sympatry.cli.demo import demo
from sympatry.cli.fit import fit
from sympatry.cli.predict import predict
from sympatry.cli.run import run
from sympatry.cli.terminal import print_any_name
from sympatry.errors import SympatryError

app = App(
    name="sympatry",
    help="Joint species distribution models, by likelihood or by MCMC.",
    version=__version__,
    default_parameter=Parameter(negative=()),
    suppress_keyboard_interrupt=False,
    result_action="return_value",
)
for command in (demo, check, fit, predict, run):
    app.command(command)


def main(arguments: Sequence[str] | None = None) -> int:
    print_any_name()
    try:
        status = app(arguments, exit_on_error=False, print_error=False)
        sys.stdout.flush()
    except CycloptsError as error:
        usage = " ".join(["sympatry", *(error.command_chain or ()), "--help"])
        print(f"Error: {str(error).strip()} See {usage}.", file=sys.stderr)
        return 2
    except SympatryError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    except MemoryError:
        print("Error: This machine ran out of memory. Use a smaller model, or fewer draws or jobs.", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Interrupted. If it was sampling, the same command again continues the run.", file=sys.stderr)
        return 130
    except BrokenPipeError:  # the reader, such as head, has had enough; Python would complain again on closing
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    return status if isinstance(status, int) else 0


def program() -> int:
    """`main`, in a process of its own. A quarter of a short run would go to searching the libraries for garbage."""
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    return main()
