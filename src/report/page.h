// The parts of a page that are not charts, and its style sheet.
#pragma once

#include <span>
#include <string_view>

#include "report/html.h"
#include "report/report.h"

namespace plait::report {

// `kind` says what the subject is, such as "Run".
Html page(std::string_view kind, const ReportSubject& subject, const Html& figures,
          const Html& sections);

// A headline number, with a remark below it.
Html figure(std::string_view name, std::string_view value, std::string_view remark);

Html section(std::string_view heading, const Html& body);

// An entry of a legend. `style` is the class of the marks that it explains.
Html key(std::string_view style, std::string_view meaning);
Html legend(const Html& keys);

Html note(std::string_view words);
Html warning(std::string_view words);

}  // namespace plait::report
