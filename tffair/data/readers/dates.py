from tffair.data.readers.times import ORDERS  # noqa: F401
