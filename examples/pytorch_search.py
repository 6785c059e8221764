"""Rank sentences by their nearness in meaning to questions, with a pretrained MiniLM in PyTorch."""

import argparse

import torch
import transformers

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = [
    "Knead the dough and let it rise for an hour before it goes in the oven.",
    "The night train to Vienna leaves from platform four.",
    "A processor's cache holds the data that it has used most recently.",
    "Tomatoes need plenty of sun.",
]


@torch.inference_mode()
def search(questions: list[str]) -> list[dict[str, float]]:
    """For each question, return each sentence with its cosine to that, nearest first."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModel.from_pretrained(MODEL)

    def embed(ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        states = model(input_ids=ids, attention_mask=mask).last_hidden_state
        return torch.nn.functional.normalize((states * mask[..., None]).sum(1))

    # One graph serves any number of sentences of any length, and spends no work on their padding.
    fast = torch.compile(embed, backend="zentf", dynamic=True)
    tokens = tokenizer([*questions, *SENTENCES], padding=True, truncation=True, return_tensors="pt")
    asked, known = fast(tokens.input_ids, tokens.attention_mask).split(
        [len(questions), len(SENTENCES)]
    )
    rankings = (zip(SENTENCES, row, strict=True) for row in (asked @ known.T).tolist())
    return [dict(sorted(cosines, key=lambda pair: -pair[1])) for cosines in rankings]


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("questions", nargs="*", default=["How do I bake bread?"])
    questions = parser.parse_args(argv).questions
    for question, ranking in zip(questions, search(questions), strict=True):
        print(question)
        for sentence, cosine in ranking.items():
            print(f"{cosine:9.6f}  {sentence}")


if __name__ == "__main__":
    main()
