//! Collects everything that a rank logs.

use std::fmt::{Debug, Write};
use std::sync::Mutex;

use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

static TEXT: Mutex<String> = Mutex::new(String::new());

pub(crate) fn start() {
    tracing::subscriber::set_global_default(Collector).unwrap();
}

pub(crate) fn text() -> String {
    TEXT.lock().unwrap().clone()
}

fn note(field: &Field, value: &dyn Debug) {
    writeln!(TEXT.lock().unwrap(), "{field}={value:?}").unwrap();
}

struct Collector;

impl Subscriber for Collector {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn new_span(&self, span: &Attributes<'_>) -> Id {
        span.record(&mut note);
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, values: &Record<'_>) {
        values.record(&mut note);
    }

    fn event(&self, event: &Event<'_>) {
        event.record(&mut note);
    }

    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}
