//! `report.html`: one page with no scripts and nothing to fetch.

mod curves;
mod policy;

use crate::plot::escape;
use crate::run::journal;
use crate::terminal::number;
use fitgrad_common::error::Context;
use fitgrad_common::{Result, files::atomic, policy::Policy};
use serde_json::Value;
use std::path::{Path, PathBuf};
use std::{fs, io::Write};

const STYLE: &str = "body{font:15px/1.45 sans-serif;color:#222;max-width:1080px;margin:24px auto;padding:0 16px}\
    h1{font-size:24px;overflow-wrap:anywhere}h2{font-size:18px;margin-top:28px}svg{max-width:100%;vertical-align:top}\
    table{border-collapse:collapse}td,th{text-align:left;padding:3px 20px 3px 0;border-bottom:1px solid #e6e6e6;overflow-wrap:anywhere}";

/// An HTML table. Every cell is text.
fn table<const N: usize>(header: Option<[&str; N]>, rows: impl IntoIterator<Item = [String; N]>) -> String {
    let head = header.map_or(String::new(), |names| format!("<tr>{}", names.map(|name| format!("<th>{name}")).concat()));
    format!(
        "<table>{head}{}</table>",
        rows.into_iter()
            .map(|row| format!("<tr>{}", row.map(|cell| format!("<td>{}", escape(&cell))).concat()))
            .collect::<String>()
    )
}

fn summary(result: &Value) -> String {
    let fields = [
        ("stopped", "/stopped"),
        ("error", "/error"),
        ("reason", "/reason"),
        ("steps", "/steps"),
        ("episodes", "/episodes"),
        ("seconds", "/seconds"),
        ("utility of the logged behaviour", "/behaviour_utility"),
        ("estimated utility", "/utility/estimate"),
        ("its standard error", "/utility/std_error"),
        ("its 95% interval, from", "/utility/lower"),
        ("to", "/utility/upper"),
        ("mean return", "/return/mean"),
        ("its standard error", "/return/std_error"),
        ("fresh episodes", "/return/episodes"),
        ("their mean length", "/episode_length"),
        ("suboptimality bound", "/suboptimality_bound"),
        ("suboptimality estimate", "/suboptimality_estimate"),
        ("exact utility", "/exact/utility"),
        ("optimum", "/exact/optimum"),
    ];
    let shown = |value: &Value| {
        value.as_str().map(String::from).or(value.as_u64().map(|count| count.to_string())).or(value.as_f64().map(number))
    };
    let rows = fields.into_iter().filter_map(|(name, pointer)| Some([name.to_owned(), shown(result.pointer(pointer)?)?]));
    let totals = result["episode_totals"].as_object().into_iter().flatten().filter(|(name, _)| *name != "reward");
    let totals = totals.filter_map(|(name, total)| Some([format!("{name} in an episode"), shown(&total["mean"])?]));
    let limits = result["limits"].as_array().into_iter().flatten().filter_map(|limit| {
        let kind = if limit["per_episode"] == true { "episode limit" } else { "limit" };
        let verdict = if limit["kept"] == true { "kept" } else { "not shown to be kept" };
        let name = format!("{kind} {}={}", limit["signal"].as_str()?, limit["limit"]);
        Some([name, format!("{verdict}: {}, and at most {}", shown(&limit["estimate"])?, shown(&limit["upper"])?)])
    });
    table(None, rows.chain(totals).chain(limits))
}

/// Writes the report of the run in `folder`, which may still be going.
pub(crate) fn write(folder: &Path) -> Result<PathBuf> {
    let settings = fs::read_to_string(folder.join("run.toml"))
        .or_refuse(format_args!("{} is not a run folder: run.toml", folder.display()))?;
    let settings: toml::Table = settings.parse().or_refuse(folder.join("run.toml").display())?;
    let read = |name: &str| fs::read(folder.join(name)).unwrap_or_default();
    let source = settings.get("env").or(settings.get("data")).and_then(toml::Value::as_str).unwrap_or_default();
    let title = escape(&format!("fitgrad: {}", source.rsplit('/').next().unwrap_or_default()));
    let mut page = format!(
        "<!doctype html><html lang=en><meta charset=utf-8><meta name=viewport content='width=device-width'>\
         <meta http-equiv=Content-Security-Policy content=\"default-src 'none'; style-src 'unsafe-inline'\">\
         <title>{title}</title><style>{STYLE}</style><h1>{title}</h1>"
    );
    page += &summary(&serde_json::from_slice(&read("result.json")).unwrap_or_default());
    page += &format!("<h2>Learning</h2>{}", curves::charts(&journal::read(folder)));
    if folder.join("policy.safetensors").exists() {
        let picture = serde_json::from_slice(&read("occupancy.json")).unwrap_or_default();
        page += &format!("<h2>Policy and occupancy</h2>{}", policy::show(&Policy::load(folder)?, &picture));
    }
    let used = settings.iter().filter(|(_, value)| !value.is_table() && value.as_array().is_none_or(|items| !items.is_empty()));
    page += &format!(
        "<h2>Settings</h2>{}\n",
        table(None, used.map(|(key, value)| [key.clone(), value.as_str().map_or_else(|| value.to_string(), String::from)]))
    );
    let path = folder.join("report.html");
    atomic(&path, |file| file.write_all(page.as_bytes())).or_fail(path.display())?;
    Ok(path)
}
