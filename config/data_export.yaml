# Defaults of `ragen process` and `ragen serve`.
process: {}
serve: {}
