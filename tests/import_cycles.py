"""Fails if any modules of the package import each other in a cycle. `make lint` runs it.

Imports inside functions and under TYPE_CHECKING count too.
"""

import sys
from graphlib import CycleError, TopologicalSorter

import grimp

if __name__ == "__main__":
    graph = grimp.build_graph("sidework")
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        sys.exit(f"Import cycle: {' -> '.join(reversed(error.args[1]))}")
