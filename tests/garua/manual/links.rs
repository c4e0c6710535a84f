//! Links within the repository.

use super::{Page, files};

impl Page {
    fn links(&self) -> impl Iterator<Item = &str> {
        let outside_code = self.prose().flat_map(|line| line.split('`').step_by(2));
        let targets = outside_code.flat_map(|text| text.split("](").skip(1));
        targets.filter_map(|rest| rest.split(')').next()).filter(|target| !target.contains("://"))
    }

    /// As GitHub makes them of headings.
    fn anchors(&self) -> impl Iterator<Item = String> {
        self.prose().filter(|line| line.starts_with('#')).map(|heading| {
            let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
            words.chars().filter(|it| it.is_alphanumeric() || "-_".contains(*it)).collect()
        })
    }
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let (mut broken, mut followed) = (Vec::new(), 0);
    for page in Page::all() {
        for link in page.links() {
            let (file, anchor) = link.split_once('#').map_or((link, None), |(file, it)| (file, Some(it)));
            let target = if file.is_empty() { page.path.clone() } else { page.path.with_file_name(file) };
            let has_heading = |anchor| Page::at(&target).anchors().any(|it| it == anchor);
            if !(target.exists() && anchor.is_none_or(has_heading)) {
                broken.push(format!("{}: {link}", page.path.display()));
            }
            followed += 1;
        }
    }
    assert!(broken.is_empty() && followed > 400, "of {followed}:\n{}", broken.join("\n"));
}

#[test]
fn the_readme_leads_to_every_page() {
    let readme = Page::at("README.md");
    for page in files("docs", "md") {
        let link = format!("docs/{}", page.file_name().unwrap().display());
        assert!(readme.links().any(|it| it == link), "the README's table lacks {link}");
    }
}
