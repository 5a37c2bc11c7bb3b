"""Fine-tunes a small Llama with LoRA on 2 ranks, resumes on 3 and then on 1, and compares the
weights with those of a run that was never stopped. It needs transformers, accelerate and peft.
"""

import os
import socket
import sys
import tempfile

import torch
from peft import LoraConfig, get_peft_model
from transformers import (
    LlamaConfig,
    LlamaForCausalLM,
    PrinterCallback,
    Trainer,
    TrainerCallback,
    TrainingArguments,
)

import exact_ops


class Stop(TrainerCallback):
    """Stands in for the loss of the machines."""

    def __init__(self, step: int) -> None:
        self.step = step

    def on_step_end(self, args, state, control, **kwargs) -> None:
        if state.global_step == self.step:
            control.should_save = control.should_training_stop = True


def fine_tune(folder: str, first: int, last: int) -> None:
    with exact_ops.reproducible():
        torch.manual_seed(0)
        sizes = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 64}
        model = LlamaForCausalLM(LlamaConfig(num_hidden_layers=2, num_attention_heads=4, **sizes))
        model = get_peft_model(model, LoraConfig(lora_dropout=0.1, task_type="CAUSAL_LM"))
        texts = [{"input_ids": x, "labels": x} for x in torch.randint(64, (23, 12))]

    arguments = TrainingArguments(
        folder,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=5,  # over all ranks
        num_train_epochs=2,
        learning_rate=0.01,
        use_cpu=True,
        disable_tqdm=True,
    )
    trainer = Trainer(model, arguments, train_dataset=texts, callbacks=[Stop(last)])
    trainer.remove_callback(PrinterCallback)
    exact_ops.integrations.reproducible_trainer(trainer)  # the one added line
    trainer.train(resume_from_checkpoint=first > 0)
    if trainer.is_world_process_zero():
        digest = exact_ops.digest(model.state_dict())[:16]
        print(f"steps {first + 1} to {last}, world size {arguments.world_size}: {digest}")


def run_rank(rank: int, ranks: int, port: int, *job) -> None:
    """With the variables that torchrun would set."""
    variables = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": ranks}
    variables |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "GLOO_SOCKET_IFNAME": "lo"}
    os.environ.update({name: str(value) for name, value in variables.items() if ranks > 1})
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
    fine_tune(*job)
    sys.stdout.flush()


def launch(ranks: int, *job) -> None:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    torch.multiprocessing.start_processes(run_rank, (ranks, port, *job), ranks, start_method="fork")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as stopped, tempfile.TemporaryDirectory() as whole:
        launch(2, stopped, 0, 2)
        launch(3, stopped, 2, 5)
        launch(1, stopped, 5, 6)
        launch(1, whole, 0, 6)
