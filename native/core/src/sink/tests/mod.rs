//! The sinks, through their public calls. The Python tests read the same formats with other readers.

mod containers;
mod lines;
mod planning;
mod records;
mod support;
