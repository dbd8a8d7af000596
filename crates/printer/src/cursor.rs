//! Reads a template from left to right, with the literals that both template languages take from Go.

use serde_json::{Number, Value};

/// Parsing and evaluation recurse, so nesting is bounded to keep them within the stack.
const MAX_DEPTH: usize = 64;

pub struct Cursor<'a> {
    pub rest: &'a str,
    depth: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { rest: text, depth: 0 }
    }

    pub fn peek(&self) -> Option<char> {
        self.rest.chars().next()
    }

    pub fn take_char(&mut self) -> Option<char> {
        self.peek().inspect(|c| self.rest = &self.rest[c.len_utf8()..])
    }

    pub fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        self.take(self.rest.find(|c| !wanted(c)))
    }

    /// Everything before `mark`, or all that is left.
    pub fn take_until(&mut self, mark: &str) -> &'a str {
        self.take(self.rest.find(mark))
    }

    fn take(&mut self, length: Option<usize>) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_at(length.unwrap_or(self.rest.len()));
        taken
    }

    pub fn word(&mut self) -> &'a str {
        self.take_while(|c| c.is_alphanumeric() || c == '_')
    }

    pub fn skip_space(&mut self) {
        self.rest = self.rest.trim_start();
    }

    pub fn eat(&mut self, mark: &str) -> bool {
        self.rest.strip_prefix(mark).map(|rest| self.rest = rest).is_some()
    }

    /// Like `eat`, but not when `word` is only the start of a longer one.
    pub fn eat_word(&mut self, word: &str) -> bool {
        Self::new(self.rest).word() == word && self.eat(word)
    }

    pub fn expect(&mut self, mark: &str) -> Result<(), String> {
        self.skip_space();
        if self.eat(mark) { Ok(()) } else { Err(self.expected(&format!("`{mark}`"))) }
    }

    pub fn expected(&self, what: &str) -> String {
        match self.rest {
            "" => format!("expected {what} at the end"),
            rest => format!("expected {what} at {:?}", rest.chars().take(20).collect::<String>()),
        }
    }

    pub fn descend(&mut self) -> Result<(), String> {
        self.depth += 1;
        if self.depth > MAX_DEPTH { Err(format!("it is nested over the limit of {MAX_DEPTH} levels")) } else { Ok(()) }
    }

    pub fn ascend(&mut self) {
        self.depth -= 1;
    }

    /// A number, a boolean, or text in one of `quotes`, if one starts here.
    pub fn literal(&mut self, quotes: [char; 2]) -> Result<Option<Value>, String> {
        Ok(Some(match self.peek() {
            Some(quote) if quotes.contains(&quote) => self.quoted(quote)?.into(),
            Some('0'..='9' | '-' | '+') => {
                let text = self.take_while(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
                let number =
                    text.parse::<i64>().map(Number::from).ok().or_else(|| Number::from_f64(text.parse().ok()?));
                number.ok_or_else(|| format!("{text:?} is not a decimal number"))?.into()
            }
            _ if self.eat_word("true") => true.into(),
            _ if self.eat_word("false") => false.into(),
            _ => return Ok(None),
        }))
    }

    fn quoted(&mut self, quote: char) -> Result<String, String> {
        self.take_char();
        let mut text = String::new();
        loop {
            match self.take_char().ok_or_else(|| self.expected(&format!("a closing {quote}")))? {
                c if c == quote => return Ok(text),
                '\\' if quote != '`' => text.push(self.escape().ok_or_else(|| self.expected("an escape such as \\n"))?),
                c => text.push(c),
            }
        }
    }

    fn escape(&mut self) -> Option<char> {
        let (radix, length) = match self.peek()? {
            '0'..='7' => (8, 3),
            _ => match self.take_char()? {
                'x' => (16, 2),
                'u' => (16, 4),
                'U' => (16, 8),
                letter => return "\x07\x08\x0c\n\r\t\x0b\\'\"".chars().nth("abfnrtv\\'\"".find(letter)?),
            },
        };
        let code = u32::from_str_radix(self.rest.get(..length)?, radix).ok()?;
        self.take(Some(length));
        char::from_u32(code)
    }
}
