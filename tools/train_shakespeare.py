"""Train the bundled language model, a Llama of 217,000 weights, in about three minutes of one core.

    python tools/train_shakespeare.py shakespeare.txt FOLDER
    python -c "import qlab; qlab.save(qlab.load('FOLDER'), 'qlab/examples/shakespeare.gguf')"
    cp FOLDER/sample.txt qlab/examples/shakespeare.txt

The first line needs torch and transformers, in an environment of their own: transformers asks for
an older `tokenizers` than qlab does. The text is data/tinyshakespeare/input.txt of Andrej
Karpathy's char-rnn (MIT licence), which is made of plays in the public domain.
"""

import sys
from pathlib import Path

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

END = "<|endoftext|>"
HELD_OUT = 16_000  # characters at the text's end, which become the bundled sample
STEPS, WINDOWS_PER_STEP, WINDOW = 2000, 8, 128

# As in SmolLM2, the head is the embedding again, the heads share their keys, and only the rows of
# ffn_down are long enough for GGUF's blocks of 256.
CONFIG = LlamaConfig(
    vocab_size=512,
    hidden_size=64,
    intermediate_size=256,
    num_hidden_layers=3,
    num_attention_heads=4,
    num_key_value_heads=2,
    max_position_embeddings=WINDOW,
    rms_norm_eps=1e-5,
    tie_word_embeddings=True,
    bos_token_id=0,
    eos_token_id=0,
)


def split(text: str) -> tuple[str, str]:
    """Give the text to train on, and the held-out end, which starts with a speaker's name."""
    cut = text.index("\n\n", len(text) - HELD_OUT) + 2
    return text[:cut], text[cut:]


def trained_tokenizer(text: str) -> Tokenizer:
    """Give a tokenizer of GPT-2's kind: the 256 bytes, and their most frequent merges."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=CONFIG.vocab_size,
        special_tokens=[END],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([text], trainer)
    return tokenizer


def trained_model(ids: torch.Tensor) -> LlamaForCausalLM:
    """Train on windows that start at random places in the token ids."""
    model = LlamaForCausalLM(CONFIG)
    optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.98), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 5e-3, STEPS, pct_start=0.05, cycle_momentum=False
    )
    for step in range(STEPS):
        starts = torch.randint(len(ids) - WINDOW, (WINDOWS_PER_STEP, 1))
        windows = ids[starts + torch.arange(WINDOW)]
        loss = model(windows, labels=windows, use_cache=False).loss
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        if step % 200 == 0:
            print(f"step {step}: loss {loss.item():.3f}", flush=True)
    return model.eval()


def main(text_file: Path, folder: Path) -> None:
    """Write a Hugging Face folder and the sample, and print the perplexity on that."""
    torch.manual_seed(0)
    torch.set_num_threads(1)
    text, sample = split(text_file.read_text("utf-8"))
    tokenizer = trained_tokenizer(text)
    model = trained_model(torch.tensor(tokenizer.encode(text).ids))

    model.save_pretrained(folder)
    wrapped = PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token=END, eos_token=END)
    wrapped.save_pretrained(folder)
    (folder / "sample.txt").write_text(sample, "utf-8")
    windows = torch.tensor(tokenizer.encode(sample).ids).unfold(0, WINDOW, WINDOW)
    print(f"perplexity {model(windows, labels=windows).loss.exp().item():.4f}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
