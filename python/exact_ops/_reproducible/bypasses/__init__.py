"""The ways in which torch computes without the dispatcher, or picks its ops before it.

Each file wraps the few functions that decide. Outside a block, a wrapper only calls torch's.
"""

from . import adam, dynamo, earlier_work, higher_order, python_code, torchscript, triton


def close_all() -> None:
    for module in (adam, dynamo, earlier_work, higher_order, python_code, torchscript, triton):
        module.close()
