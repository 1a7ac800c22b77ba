"""The peer as a whole process, stdin to stdout. It imports neither torch nor nmtkit."""

import argparse
import sys

import ctranslate2
import sentencepiece


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a folder from nmtkit's CTranslate2 exporter")
    parser.add_argument("--prompt", default="")
    parser.add_argument("--beam", type=int, default=4)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--threads", type=int, default=1, help="for each worker")
    parser.add_argument("--batch", type=int, default=1024, help="in source tokens")
    parser.add_argument("--length", type=int, help="write exactly this many tokens a line")
    parser.add_argument("--interactive", action="store_true", help="answer each line at once")
    args = parser.parse_args()

    pieces = sentencepiece.SentencePieceProcessor(f"{args.model}/tokenizer.model")
    translator = ctranslate2.Translator(
        args.model, compute_type="int8", inter_threads=args.workers, intra_threads=args.threads
    )
    prompt = pieces.encode(args.prompt, out_type=str)
    for lines in ([line] for line in sys.stdin) if args.interactive else [list(sys.stdin)]:
        encoded = pieces.encode([line.strip() for line in lines], out_type=str)
        # One call lets CTranslate2 sort the whole input by length.
        results = translator.translate_batch(
            [[*prompt, *tokens, "</s>"] for tokens in encoded],
            beam_size=args.beam,
            max_batch_size=args.batch,
            batch_type="tokens",
            min_decoding_length=args.length or 1,
            max_decoding_length=args.length or 3 * max(map(len, encoded)) + 10,
            disable_unk=True,
        )
        print(*pieces.decode([result.hypotheses[0] for result in results]), sep="\n", flush=True)


if __name__ == "__main__":
    main()
