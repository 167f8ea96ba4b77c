"""The server. It speaks the Open Inference Protocol through aiohttp and grpcio."""
