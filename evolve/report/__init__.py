"""What a person is told. A view builds one `Report`, and a renderer shows it."""
