"""The grader behind grade.py. A student's code runs in another process, which is told nothing of what is expected.

grading.py      turns each check's observation into points, and prints them
comparing.py    finds where a result differs from the expected one
submission.py   puts a student's files into a copy of the folder
watching.py     starts that other process, limits its time, and reads what it sends
observing.py    is that process: it runs the checks, and sends their results as JSON
recording.py    writes down what the real source gives, when the folder is built

Importing this package must not import nanocot, which is the code under test.
"""

EXPECTED = "expected.json"
