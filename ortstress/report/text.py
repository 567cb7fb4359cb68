from ortstress.cases.words import contract_sentence as contract_sentence
from ortstress.cases.words import needs_sentence as needs_sentence
from ortstress.cases.words import size_sentence as size_sentence
from ortstress.text import file_name as file_name
from ortstress.text import plural as plural
from ortstress.text import printable as printable
