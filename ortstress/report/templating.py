from ortstress.cases.templating import render as render
