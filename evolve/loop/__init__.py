"""Running a search. The algorithm is `improve`, in improve.py."""
