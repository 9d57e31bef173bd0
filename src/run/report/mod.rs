//! `report.html`: one page with no scripts and nothing to fetch.

mod comparison;
mod curves;
mod policy;

pub(crate) use comparison::compare;

use crate::options::SUCCESS;
use crate::plot::escape;
use crate::run::journal;
use crate::terminal::number;
use fitgrad_common::Result;
use fitgrad_common::disk::atomic;
use fitgrad_common::error::Context;
use fitgrad_files::Stored;
use serde_json::Value;
use std::path::{Path, PathBuf};
use std::{fs, io::Write};

const STYLE: &str = "body{font:15px/1.45 sans-serif;color:#222;max-width:1080px;margin:24px auto;padding:0 16px}\
    h1{font-size:24px;overflow-wrap:anywhere}h2{font-size:18px;margin-top:28px}svg{max-width:100%;vertical-align:top}\
    table{border-collapse:collapse}td,th{text-align:left;padding:3px 20px 3px 0;border-bottom:1px solid #e6e6e6;overflow-wrap:anywhere}";

/// An HTML table. Every cell is text.
fn table<R: IntoIterator<Item = String>>(header: &[&str], rows: impl IntoIterator<Item = R>) -> String {
    let head: String = header.iter().map(|name| format!("<th>{}", escape(name))).collect();
    let row = |row: R| format!("<tr>{}", row.into_iter().map(|cell| format!("<td>{}", escape(&cell))).collect::<String>());
    format!(
        "<table>{}{}</table>",
        if head.is_empty() { head } else { format!("<tr>{head}") },
        rows.into_iter().map(row).collect::<String>()
    )
}

fn opening(title: &str) -> String {
    format!(
        "<!doctype html><html lang=en><meta charset=utf-8><meta name=viewport content='width=device-width'>\
         <meta http-equiv=Content-Security-Policy content=\"default-src 'none'; style-src 'unsafe-inline'\">\
         <title>{0}</title><style>{STYLE}</style><h1>{0}</h1>",
        escape(title)
    )
}

fn save(page: &str, path: &Path) -> Result<PathBuf> {
    atomic(path, |file| file.write_all(page.as_bytes())).or_fail(path.display()).map(|()| path.to_owned())
}

fn settings_of(folder: &Path) -> Result<toml::Table> {
    let text = fs::read_to_string(folder.join("run.toml"))
        .or_refuse(format_args!("{} is not a run folder: run.toml", folder.display()))?;
    text.parse().or_refuse(folder.join("run.toml").display())
}

fn setting(value: &toml::Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

/// A file of the run in `folder`, or nothing while the run has yet to write it.
fn read<T: Default + serde::de::DeserializeOwned>(folder: &Path, name: &str) -> T {
    serde_json::from_slice(&fs::read(folder.join(name)).unwrap_or_default()).unwrap_or_default()
}

/// What the run has found, which comes before all else.
fn findings(result: &Value) -> String {
    let messages = result["findings"].as_array().into_iter().flatten().filter_map(|finding| finding["message"].as_str());
    let items: String = messages.map(|message| format!("<li>{}", escape(message))).collect();
    if items.is_empty() { items } else { format!("<h2>Findings</h2><ul>{items}</ul><h2>Result</h2>") }
}

fn summary(result: &Value) -> String {
    let fields = [
        ("error", "/error"),
        ("mean return", "/return/mean"),
        ("its 95% interval, from", "/return/lower"),
        ("to", "/return/upper"),
        ("success rate", "/success_rate"),
        ("fresh episodes", "/return/episodes"),
        ("their mean length", "/episode_length"),
        ("return at the start", "/start_return/mean"),
        ("its standard error", "/start_return/std_error"),
        ("success rate at the start", "/start_return/success_rate"),
        ("utility of the logged behaviour", "/behaviour_utility"),
        ("estimated utility", "/utility/estimate"),
        ("its standard error", "/utility/std_error"),
        ("its 95% interval, from", "/utility/lower"),
        ("to", "/utility/upper"),
        ("held-out gain over the logged behaviour", "/improvement/estimate"),
        ("its 95% interval, from", "/improvement/lower"),
        ("to", "/improvement/upper"),
        ("columns", "/columns"),
        ("suboptimality bound", "/suboptimality_bound"),
        ("suboptimality estimate", "/suboptimality_estimate"),
        ("exact utility", "/exact/utility"),
        ("optimum", "/exact/optimum"),
        ("stopped", "/stopped"),
        ("reason", "/reason"),
        ("steps", "/steps"),
        ("episodes", "/episodes"),
        ("seconds", "/seconds"),
    ];
    let fields = fields.into_iter().filter(|(_, pointer)| result["aims_at_return"] != true || !pointer.starts_with("/utility"));
    let shown = |value: &Value| {
        value.as_str().map(String::from).or(value.as_u64().map(|count| count.to_string())).or(value.as_f64().map(number))
    };
    let rows = fields.filter_map(|(name, pointer)| Some([name.to_owned(), shown(result.pointer(pointer)?)?]));
    let totals =
        result["episode_totals"].as_object().into_iter().flatten().filter(|(name, _)| *name != "reward" && *name != SUCCESS);
    let totals = totals.filter_map(|(name, total)| Some([format!("{name} in an episode"), shown(&total["mean"])?]));
    let limits = result["limits"].as_array().into_iter().flatten().filter_map(|limit| {
        let kind = if limit["per_episode"] == true { "episode limit" } else { "limit" };
        let verdict = if limit["kept"] == true { "kept" } else { "not shown to be kept" };
        let name = format!("{kind} {}={}", limit["signal"].as_str()?, limit["limit"]);
        Some([name, format!("{verdict}: {}, and at most {}", shown(&limit["estimate"])?, shown(&limit["upper"])?)])
    });
    let estimators = result["utility_estimators"].as_array().into_iter().flatten();
    let estimators = estimators.filter_map(|estimator| Some(["estimated as".to_owned(), shown(estimator)?]));
    table(&[], rows.chain(estimators).chain(totals).chain(limits))
}

/// Writes the report of the run in `folder`, which may still be going, to `path` or into the folder.
pub(crate) fn write(folder: &Path, path: Option<&Path>) -> Result<PathBuf> {
    let settings = settings_of(folder)?;
    let source = settings.get("env").or(settings.get("data")).and_then(toml::Value::as_str).unwrap_or_default();
    let mut page = opening(&format!("fitgrad: {}", source.rsplit('/').next().unwrap_or_default()));
    let result = read(folder, "result.json");
    page += &findings(&result);
    page += &summary(&result);
    page += &format!("<h2>Learning</h2>{}", curves::charts(&journal::read(folder), &result));
    if folder.join("policy.safetensors").exists() {
        page +=
            &format!("<h2>Policy and occupancy</h2>{}", policy::show(&Stored::open(folder)?, &read(folder, "occupancy.json")));
    }
    let used = settings.iter().filter(|(_, value)| !value.is_table() && value.as_array().is_none_or(|items| !items.is_empty()));
    page += &format!("<h2>Settings</h2>{}\n", table(&[], used.map(|(key, value)| [key.clone(), setting(value)])));
    save(&page, path.unwrap_or(&folder.join("report.html")))
}
