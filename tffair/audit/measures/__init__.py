"""Error rates and the other measures, each of which fills a section of the report."""
