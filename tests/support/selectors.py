"""Selectors in kubectl's syntax, with what each picks or why it is refused."""

LABELS = {
    "bare": {},
    "blank": {"app": ""},
    "db": {"app": "db", "example.com/tier": "in", "rank": "10"},
    "web": {"app": "web", "rank": "2"},
}
SELECTED = {
    "": "bare blank db web",
    "app=web": "web",
    " app == web ": "web",
    "app=": "blank",
    "app!=web": "bare blank db",
    "app": "blank db web",
    "! app": "bare",
    "app in (web, db)": "db web",
    "app in(web,)": "blank web",
    "app in ()": "blank",
    "app notin (web,db),app": "blank",
    "example.com/tier=in": "db",
    "rank>2": "db",
    "rank<10,app=web": "web",
    "app>1": "",
}
BAD = {
    "app: web": "is not a term like key=value",
    "app=web,": "each side of a comma",
    ",app": "each side of a comma",
    "app=web tier=db": "is not a term",
    "app===web": "is not a term",
    "!app=web": "is not a term",
    "app in web": "is not a term",
    "app in (web": "is not a term",
    "app in (a b)": "can't be a label's value",
    'app="web"': "can't be a label's value",
    f"app={'x' * 64}": "can't be a label's value",
    "a/b/c=web": "can't be a label's key",
    "{app:web}": "can't be a label's key",
    "rank>two": "needs a whole number",
}
