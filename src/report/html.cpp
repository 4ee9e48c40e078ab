#include "report/html.h"

namespace plait::report {

std::string escaped(std::string_view words) {
  std::string source;
  for (const char letter : words) {
    const bool is_control = static_cast<unsigned char>(letter) < ' ';
    switch (letter) {
      case '&': source += "&amp;"; break;
      case '<': source += "&lt;"; break;
      case '>': source += "&gt;"; break;
      case '"': source += "&quot;"; break;
      case '\'': source += "&#39;"; break;
      default: source += is_control ? ' ' : letter;
    }
  }
  return source;
}

}  // namespace plait::report
