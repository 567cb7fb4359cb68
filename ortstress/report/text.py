from ortstress.text import plural as plural
from ortstress.text import printable as printable
