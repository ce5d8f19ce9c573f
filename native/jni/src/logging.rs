//! Logs go to standard error, which Spark keeps as the executor's log.

use log::LevelFilter;
use log4rs::append::console::{ConsoleAppender, Target};
use log4rs::config::{Appender, Config, Logger, Root};
use log4rs::encode::pattern::PatternEncoder;
use once_cell::sync::OnceCell;
use tfscore_core::base::settings::Runtime;

const LEVEL_SETTING: &str = "spark.tfscore.logLevel";
const PATTERN: &str = "{d(%y/%m/%d %H:%M:%S)} {l} tfscore [{X(task)}]: {m}{n}";

static INSTALLED: OnceCell<Option<log4rs::Handle>> = OnceCell::new();

/// Marks this thread's lines with `task`, and follows the level that the settings ask for.
pub fn start(runtime: &Runtime, task: &str) {
    INSTALLED.get_or_init(install);
    log_mdc::insert("task", task);
    let level = runtime.settings.get(LEVEL_SETTING).and_then(|level| level.parse().ok());
    log::set_max_level(level.unwrap_or(LevelFilter::Info));
}

fn install() -> Option<log4rs::Handle> {
    let encoder = Box::new(PatternEncoder::new(PATTERN));
    let console = ConsoleAppender::builder().target(Target::Stderr).encoder(encoder).build();
    let config = Config::builder()
        .appender(Appender::builder().build("stderr", Box::new(console)))
        .logger(Logger::builder().build("tfscore_core", LevelFilter::Trace))
        .build(Root::builder().appender("stderr").build(LevelFilter::Warn));
    log4rs::init_config(config.ok()?).ok()
}
