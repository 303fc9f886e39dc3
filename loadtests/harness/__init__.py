"""What every benchmark uses: processes, data sets, engines and tables of results."""
