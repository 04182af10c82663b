"""`sidework completion`: prints the script for shell completion."""

import click
from click.shell_completion import shell_complete


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that sets up a shell's completion.

    Add this to the shell's start-up file: eval "$(sidework completion bash)"
    """
    root = context.find_root().command
    shell_complete(root, {}, "sidework", "_SIDEWORK_COMPLETE", f"{shell}_source")
