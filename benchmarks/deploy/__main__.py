"""Galleries, the monitor and the server."""

from benchmarks.command import main

EXPERIMENTS = {
    "duplicates": "A search's threshold when people are enrolled twice, or a minority has no label.",
    "index": "The misses and the speed of FAISS and PostgreSQL.",
    "monitor": "The monitor's alarms, true and false.",
    "server_load": "The server's rate, and its answers and memory among faulty clients.",
}

if __name__ == "__main__":
    main("deploy", EXPERIMENTS)
