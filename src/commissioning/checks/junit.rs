//! The results of the checks as JUnit XML, for CI.

use quick_junit::{NonSuccessKind, Property, SerializeError, TestCase, TestCaseStatus, TestSuite};

use super::Report;
use crate::commissioning::{CheckRecord, CheckStatus, Device};

const SUITE_NAME: &str = "pickctl hil";
const CLASS_NAME: &str = "hil";

impl Report {
    /// Formats one test suite, with a test case for each check and a property for each device.
    pub fn format_junit(&self) -> Result<String, SerializeError> {
        let mut suite = TestSuite::new(SUITE_NAME);
        for device in Device::ALL {
            let backend = self.backends.get_backend(device);
            suite.add_property(Property::new(device.to_string(), backend.to_string()));
        }
        suite.add_test_cases(self.checks.iter().map(to_test_case));
        let mut report = quick_junit::Report::new(SUITE_NAME);
        report.add_test_suite(suite);
        report.to_string()
    }
}

fn to_test_case(check: &CheckRecord) -> TestCase {
    let status = match check.status {
        CheckStatus::Passed => TestCaseStatus::success(),
        CheckStatus::Failed => TestCaseStatus::non_success(NonSuccessKind::Failure),
        CheckStatus::Skipped => TestCaseStatus::skipped(),
    };
    let mut test_case = TestCase::new(check.name, status);
    test_case.set_classname(CLASS_NAME).set_time(check.duration);
    if check.status == CheckStatus::Passed {
        test_case.set_system_out(&check.detail);
    } else {
        test_case.status.set_message(&check.detail);
    }
    test_case
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use settings::Settings;

    use super::*;
    use crate::commissioning::checks::report::tests::REAL_CONTROL_BOX;

    #[test]
    fn each_status_and_device_appears_in_the_xml() {
        let create_record = |status, detail: &str| CheckRecord {
            name: "example",
            status,
            detail: detail.into(),
            duration: Duration::from_millis(1500),
        };
        let checks = vec![
            create_record(CheckStatus::Passed, "50 Hz"),
            create_record(CheckStatus::Failed, "20 Hz < 30 Hz"),
            create_record(CheckStatus::Skipped, "declined"),
        ];
        let report = Report::new(checks, Vec::new(), REAL_CONTROL_BOX, &Settings::default());
        let xml = report.format_junit().unwrap();
        for expected in [
            r#"<testsuite name="pickctl hil" tests="3" skipped="1" errors="0" failures="1">"#,
            r#"<property name="control box" value="real"/>"#,
            r#"<testcase name="example" classname="hil" time="1.500">"#,
            "<system-out>50 Hz</system-out>",
            r#"<failure message="20 Hz &lt; 30 Hz"/>"#,
            r#"<skipped message="declined"/>"#,
        ] {
            assert!(xml.contains(expected), "{expected} is missing from {xml}");
        }
    }
}
